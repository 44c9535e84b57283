import pytest

from kuberay_nb._core.redaction import MASK, masked


@pytest.mark.parametrize(
    "value",
    [
        {"env": [{"name": "HF_TOKEN", "value": "s3cret"}]},
        {"env": [{"name": "WANDB_API_KEY", "value": "s3cret"}]},
        {"env": [{"name": "REDIS", "value": "redis://:s3cret@redis:6379"}]},
        {"rayStartParams": {"redis-password": "s3cret"}},
        {"redisPassword": {"name": "password", "value": "s3cret"}},
        {"gcsFaultToleranceOptions": {"redisPassword": {"value": "s3cret"}}},
        {"args": ["serve", "--api-key", "s3cret"]},
        {"entrypoint": "export MY_SECRET=s3cret; python a.py --token s3cret --password='s3cret x'"},
        {"runtimeEnvYAML": 'env_vars:\n  HF_TOKEN: "s3cret"\n  DB_PASS: s3cret\n'},
        {"applied": '{"env":[{"name":"HF_TOKEN","value":"s3cret"}]}'},
        {"applied": r'{"yaml":"HF_TOKEN: \"s3cret\""}'},
        {"command": 'curl -H "Authorization: Bearer s3cret" host'},
        {"message": f"it printed s3cret+/{'A' * 35}= and failed"},
        {"note": "use hf_s3cretAAAAAAAAAAAAAAAAAAAA here"},
    ],
)
def test_secrets_are_hidden(value):
    shown = str(masked(value))
    assert "s3cret" not in shown
    assert MASK in shown


@pytest.mark.parametrize(
    "value",
    [
        {
            "env": [
                {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}}
            ]
        },
        {"env": [{"name": "HF_TOKEN", "value": "$(OTHER)"}, {"name": "MAX_TOKENS", "value": "5"}]},
        {"env": [{"name": "TOKENIZERS_PARALLELISM", "value": "false"}]},
        {"authOptions": {"mode": "token", "secretName": "mine", "enableK8sTokenAuth": True}},
        {"tolerations": [{"key": "google.com/tpu", "value": "present"}], "topologyKey": "zone"},
        {"message": "the token was refused; max_tokens: 5; --redis-password=$REDIS_PASSWORD"},
    ],
)
def test_what_only_sounds_secret_stays(value):
    assert masked(value) == value
