import pytest

from kuberay_nb._spec.files.credentials import holds_credentials

BODY = "A" * 64
KEY = f"-----BEGIN PRIVATE KEY-----\n{BODY}\n-----END PRIVATE KEY-----\n"
CERTIFICATE = f"-----BEGIN CERTIFICATE-----\n{BODY}\n-----END CERTIFICATE-----\n"
KUBECONFIG = "apiVersion: v1\nclusters: []\nkind: Config\nusers: []\n"

SECRET = {
    **dict.fromkeys([".env", ".env.local", "prod.env", ".netrc", ".aws/credentials"], "x"),
    **dict.fromkeys(["id_ed25519", "client.p12", "openai.key", "kaggle.json"], "x"),
    "deploy": KEY,
    "both.pem": CERTIFICATE + KEY,
    "locked.pem": KEY.replace("\n", "\nProc-Type: 4,ENCRYPTED\n", 1),
    "project-1a2b.json": '{\n  "type": "service_account",\n  "private_key": "k"\n}',
    "login.json": '{"type":"authorized_user","refresh_token":"t"}',
    "prod.yaml": KUBECONFIG,
    "no-kind.yaml": KUBECONFIG.replace("kind: Config", "current-context: a"),
    "prod.json": '{"kind": "Config", "clusters": [], "users": []}',
}
PLAIN = {
    **dict.fromkeys([".env.example", ".environment.py", "env.py", "id_rsa.pub", "token"], "x"),
    "ca.pem": CERTIFICATE,
    "test_keys.py": f'KEY = """{KEY}"""',
    "notes.txt": "It starts with -----BEGIN PRIVATE KEY----- and ends likewise.",
    "schema.json": '{"private_key": {"type": "string"}, "client_secret": ""}',
    "map.yaml": KUBECONFIG.replace("Config", "ConfigMap"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_credentials_are_told_from_their_lookalikes(tmp_path, encoding):
    (tmp_path / ".aws").mkdir()
    for name, text in (SECRET | PLAIN).items():
        (tmp_path / name).write_text(text, encoding=encoding)
    assert {name for name in SECRET | PLAIN if holds_credentials(tmp_path / name)} == set(SECRET)
