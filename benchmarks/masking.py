"""How fast logs are masked, in CPU time: an ordinary log, and lines made to be slow."""

from __future__ import annotations

import sys
import time
from pathlib import Path

from kuberay_nb._core.redaction import Masker

LOGS = Path(__file__).parents[1] / "tests" / "core" / "logs"
TARGET_MB_PER_SECOND = 50
# Eight times the text may take this many times as long. Quadratic would be 64.
MOST_GROWTH = 16

MASKER = Masker(secrets=["made-up-password-1", "made-up-password-2", "made-up-token-3"])
TRAINING = (
    "{'loss': 1.2041, 'grad_norm': 0.8113, 'learning_rate': 1.9e-05, 'num_tokens': 1048576.0, "
    "'mean_token_accuracy': 0.7134, 'epoch': 0.25}\n"
    " 25%|██▌       | 250/1000 [04:10<12:30,  1.00it/s]\r"
)
# Each is repeated to make one line.
HOSTILE = [
    *("w0=0|", "id=1&", "/opt/lib:", "a", " ", "token", "token=", "token=1", "token=a "),
    *("token: '", 'token=\\"', "key=", "A_KEY=a,", "--token ", "cookie:", "credentials=/"),
    *("token a1 ", "token=f(", "secret:['", "://", "://a:", "://a:@@", "curl ", "curl -u "),
    *("eyJ", "-eyJaaaaaaaaa", "hf_", "sk-", "_", "Bearer ", "\x1b["),
    *("\x1b]", "\x1b[1;", "made-up-", "-----BEGIN ", "-----BEGIN PRIVATE KEY-----"),
    *("-----BEGIN PRIVATE KEY-----\n", "-----BEGIN PRIVATE KEY----------END PRIVATE KEY-----\r"),
]


def seconds(text: str, rounds: int = 3) -> float:
    """The least CPU time to mask a text that comes in chunks of 64 KiB."""
    chunks = [text[start : start + 2**16] for start in range(0, len(text), 2**16)]
    times = []
    for _ in range(rounds):
        stream, start = MASKER.stream(), time.process_time()
        for chunk in chunks:
            stream.feed(chunk)
        stream.feed("", final=True)
        times.append(time.process_time() - start)
    return min(times)


def repeated(text: str, size: int) -> str:
    return text * (size // len(text))


def main() -> int:
    ray = "".join(file.read_text(encoding="utf-8") for file in sorted(LOGS.glob("*.log")))
    speeds = []
    for name, sample in ("Ray's logs", ray), ("A training loop", TRAINING):
        log = repeated(sample, 10**7)
        speeds.append(len(log.encode()) / 1e6 / seconds(log, rounds=5))
        print(f"{name}: {speeds[-1]:.0f} MB/s")
    growths = []
    for piece in HOSTILE:
        short, long = (seconds(repeated(piece, size)) for size in (30_000, 240_000))
        growths.append(long / short)
        print(f"240 kB of {piece!r}: {long * 1000:.0f} ms, {growths[-1]:.1f} times that of 30 kB")
    is_met = min(speeds) >= TARGET_MB_PER_SECOND and max(growths) <= MOST_GROWTH
    print("The targets are met." if is_met else "A target is missed.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
