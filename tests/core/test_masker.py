"""What the masker hides in text, and above all what it leaves."""

import json
import re
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kuberay_nb._core.redaction import KEY_LINES, MASK, Masker, masked_text, secrets_in
from kuberay_nb._core.wording import abridged, last_lines
from tests.support.credentials import BEGIN, END, KEY, KEY_BODY
from tests.support.seeding import seeded

LOGS = sorted(Path(__file__).with_name("logs").glob("*.log"))
X = "Zq7xW2mKp9"
LONG = X * 4
KNOWN = "plum-Ölbaum 'nine'"
VARIABLES = {"STEPS": "10000000", "CKPT": "/data/ckpt/run7", "DB_PASSWORD": KNOWN}
MASKER = Masker({"env_vars": VARIABLES})

# Each secret is between « and ».
SECRETS = [
    f"it printed «{KNOWN}» and «{json.dumps(KNOWN)[1:-1]}»",
    "it printed «plum-\x1b[1mÖlbaum\x1b[0m 'nine'»",
    f"\x1b[36mpassword\x1b[0m=\x1b[32m«{X}»\x1b[0m",
    f"Authorization: Token «{X}»",
    f"authorization: bearer «{X}» was sent",
    f"Authorization: «AWS4-HMAC-SHA256 Credential={X}, Signature={X}»",
    f"curl -H 'Authorization: «Custom {X}»' host",
    f"{{'Authorization': 'Bearer «{X}»', 'Accept': '*/*'}}",
    f"Cookie: «a=b; session={X}»",
    f"GET /o?X-Goog-Signature=«{X}»&X-Goog-Date=1",
    f"GET /o?X-Amz-Signature=«{X}»",
    f"GET /o?sv=1&sig=«{X}%3D»",
    f"postgres://«u:p@ss{X}»@h",
    f"postgres://«u:pa/ss{X}»@h/db",
    f"redis://«:{X}»@redis:6379",
    f"git+https://«me:{X}»@example.com/a/b@main",
    f"https://«{X}»@example.com/a",
    f"DB_PASSWORD=«$ecret{X}»",
    f"PGPASSWORD=«a,b;{X}» psql",
    f"curl -s -u me:«{X}» host",
    f"login(user='me', password='«two {X}»')",
    f"Client(api_key=«{X}», retries=3)",
    f'os.environ["HF_TOKEN"] = "«{X}»"',
    f"HF_TOKEN_TEAM=«{X}»",
    f"STRIPE_KEY=«{LONG}»",
    f"fs.s3a.secret.key=«{X}»",
    f"['serve', '--api-key', '«{X}»']",
    f"serve --token «{X}» --port 1",
    f'{{"name": "A_TOKEN", "value": "«{X}»"}}',
    rf"'A_TOKEN: «{X}»\nDB_PASS: «{X}»\n'",
    f"non-default args: {{'api_key': ['«{X}', '{X}»'], 'port': 1}}",
    f"[(b'authorization', b'Basic «{X}»'), ('x-api-key', '«{X}»')]",
    f"API key: «{X}»",
    f"Incorrect API key provided: «{LONG}»",
    f"machine h login me password «{X}»",
    f"│ api_key   │ «{X}» │",
    f"  hf_token ........ «{X}»",
    f"Server=a;Pwd=«{X}»;",
    f"GET /v1?key=«{LONG}»&q=1",
    f'{{"auth": "«{LONG}»", "token": "«{X}»", "hf_token": "«word»"}}',
    f"client-key-data: «{LONG}»",
    f"got «pypi-AgE{LONG}{LONG}» and «wandb_v1_{LONG}»",
    f"got 1//0«{LONG}»",
    f"NEW_TOKEN=«{LONG}»",
    f"wandb login «{'3f9a' * 10}»",
    f"password=«open({X}» db_pass: «word» password=«my_password»",
    *(f"got «{prefix}{LONG}»." for prefix in ("sk-or-v1-", "xai-", "nvapi-", "r8_")),
    f"https://hooks.slack.com/services/«T0001/B0001/{LONG}»",
    *(f"got «{prefix}{LONG}»." for prefix in ("hf_", "ghp_", "sk-", "sk-ant-", "glpat-", "AIza")),
    f"got «eyJ{X}.eyJ{X}.{X}» back",
    f"got «AKIA{'Q7' * 8}»",
    f"got «{LONG}+/A=»",
    json.dumps({"k": KEY}).replace(BEGIN, f"{BEGIN}«").replace(END, f"»{END}"),
    f"{BEGIN}« {' '.join(KEY_BODY)} »{END}",
]
ORDINARY = [
    "loss 0.10000000",
    "No such file or directory: '/data/ckpt/run7/x'",
    "{'loss': 1.2, 'mean_token_accuracy': 0.71}",
    "time_to_first_token: 0.21s, forward_pass: 0.2s, eos_token_id: 2, token: 17",
    "eos_token='</s>', pad_token: [PAD], next_token=the, token_type: word, tokenizer=gpt2",
    "DefaultCredentialsError: Your default credentials were not found",
    "GOOGLE_APPLICATION_CREDENTIALS=/secrets/sa.json HF_TOKEN_PATH=x PWD=/home/ray",
    f"PARTITION_KEY=user_id cache_key={'ab12' * 8} KeyError: 'key' PASS: test_a",
    "use_auth_token=True, token=None, api_key=api_key, --password=$REDIS_PASSWORD",
    'token = os.environ["HF_TOKEN"]',
    "failed to fetch anonymous token: unexpected status: 401",
    "spec.volumes[0].secret: Forbidden: may not specify more than 1 volume type",
    "http://head:8265/a@b ssh://git@example.com:a/b@v1 docker://ray:2.9@sha256:ab",
    "hf_hub_download_with_many_retries task-0123456789abcdef01234567 python -u a:b",
    "Logprob(logprob=-0.1, rank=1, decoded_token=' the') top_token=▁a prefix_token='▁<PRE>'",
    '{"token": "Hello", "logprob": -0.31}, {"token": ",", "logprob": -1}',
    "token: [1, 2, 3] token=tensor([1, 2]) time/token: 1.2µs test_pass=3/10 hlo_pass=fusion",
    "    token = tokenizer.decode(ids)\n    password = getpass()\n    credentials = load(",
    "login(token=hf_token, api_key=config.api_key)",
    "def f(token: Optional[str] = None, secret: bool = False):",
    'failed to fetch token: serviceaccounts "x" not found',
    "secret demo-7f9c4 not found, columns ['password', 'address2'], GET /?key=user_1 auth=none",
    "incompatible function signature: (a, b)",
    f"expected a header {BEGIN} in the file\nstep 2 ok\ndone\nFINAL accuracy 0.99\n{'ab12' * 16}",
    " 25%|██▌       | 250/1000\r 26%|██▌       | 260/1000\r",
]


def uncoloured(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def printed(line):
    return re.sub("[«»]", "", line)


@pytest.mark.parametrize("line", SECRETS, ids=lambda line: line[:40])
def test_only_the_secret_is_hidden(line):
    expected = uncoloured(re.sub("«.*?»", MASK, line))
    assert MASKER.mask(printed(line)) == expected
    assert MASKER.mask(expected) == expected
    assert Masker(raw=True).mask(printed(line)) == uncoloured(printed(line))


@pytest.mark.parametrize("text", ORDINARY, ids=lambda text: text[:40])
def test_ordinary_output_stays(text):
    assert MASKER.mask(text) == text


def test_real_logs_lose_only_their_colours():
    assert len(LOGS) == 22
    for file in LOGS:
        log = file.read_text(encoding="utf-8")
        assert MASKER.mask(log) == uncoloured(log), file.name


def test_terminal_codes_of_every_kind_go():
    assert (
        masked_text("\x1b[2K\x1b[1Aa\x1b]8;;http://x\x1b\\b\x1b]0;t\x07\x1b(Bc\x1b[?25l") == "abc"
    )


def test_an_encrypted_key_is_hidden_after_its_headers():
    head = "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A\n\n"
    assert masked_text(head + "\n".join(KEY_BODY)) == head + "\n".join([MASK] * len(KEY_BODY))


def test_keys_of_several_hosts_are_hidden_among_other_lines():
    lines = [f"[host {host}] {line}" for line in KEY.splitlines() for host in range(12)]
    log = "".join(f"{line}\nstep {step} ok\n" for step, line in enumerate(lines))
    assert masked_text(log) == re.sub(r"(?m)(?<=\] )[\w+/=]+$", MASK, log)


def test_a_key_whose_start_is_lost_is_hidden():
    assert masked_text(KEY[200:]).split() == [MASK] * 24 + END.split()


def test_a_header_is_not_waited_on_for_ever():
    log = f"{BEGIN}\n" + "step ok\n" * KEY_LINES + KEY_BODY[0]
    assert masked_text(log) == log


def test_a_secret_that_is_half_written_is_hidden():
    assert MASKER.mask(f"got {KNOWN[:9]}") == f"got {MASK}"


def test_a_short_secret_is_hidden_only_where_it_stands_alone():
    masker = Masker(secrets=["test", "1234", "on"])
    assert masker.mask("test latest 1234 0.1234 on") == f"{MASK} latest {MASK} 0.1234 on"


def test_only_variables_whose_names_say_secret_are_known():
    names = ["HF_TOKEN", "MAX_TOKENS", "TOKENIZER", "EOS_TOKEN", "PARTITION_KEY", "SECRET_NAME"]
    env = [{"name": name, "value": name.lower()} for name in names]
    env += [{"name": "USE_AUTH_TOKEN", "value": "true"}, {"name": "A_TOKEN", "value": "$(B)"}]
    spec = {"env": env, "runtimeEnvYAML": "env_vars: {API_KEY: k-1, A: b}\n'"}
    assert list(secrets_in(spec)) == ["hf_token", "k-1"]


def test_a_progress_bar_streams_and_an_unfinished_line_waits():
    stream = MASKER.stream()
    shown = [stream.feed(chunk) for chunk in ("\r10%", "\r20%", "\rtoken=a", "bc")]
    assert shown == ["\r", "10%\r", "20%\r", ""]
    assert stream.feed("", final=True) == f"token={MASK}"


PIECES = [*map(printed, SECRETS), *ORDINARY, KEY, KEY.replace("\n", "\r\n(f pid=7) "), "ok\n" * 300]
LOG = st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from(["\n", "\r", "\r\n"])))


@seeded(150)
@given(LOG, st.data())
def test_no_secret_shows_however_a_log_is_cut_or_tailed(pieces, data):
    log = "".join(piece + end for piece, end in pieces)[: data.draw(st.sampled_from([None, -1]))]
    whole = MASKER.mask(log)
    assert not [each for each in (X, "baum", *KEY_BODY) if each in whole]

    step = data.draw(st.integers(1, 400))
    cuts = {*data.draw(st.lists(st.integers(0, len(log)))), *range(0, len(log), step), 0, len(log)}
    stream = MASKER.stream()
    chunks = [stream.feed(log[start:end]) for start, end in pairwise(sorted(cuts))]
    assert "".join(chunks) + stream.feed("", final=True) == whole

    count = data.draw(st.integers(0, log.count("\n") + 1))
    tail = last_lines(MASKER.mask(last_lines(log, count + KEY_LINES)), count)
    assert not [each for each in (X, "baum", *KEY_BODY) if each in tail]
    assert tail.count("\n") == last_lines(whole, count).count("\n")


def test_an_abridged_log_keeps_both_ends():
    text = abridged(f"first {'x' * 236_000} last\n" * 30 + "ValueError: no")
    assert len(text) < 10_100
    assert text.startswith("first x")
    assert text.endswith("x last\nValueError: no")
