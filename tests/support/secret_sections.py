"""A config with a made-up secret in each section that can hold one."""

from master_config import parse_experiment

SETTINGS = {
    "hyperparameters": {"global_batch_size": 4, "api_key": "SECRET11111"},
    "data": {"credentials": {"me": "SECRET22222"}, "mirrors": [{"url": "https://example.com/SECRET11111"}]},
    "environment": {"environment_variables": ["HF_TOKEN=SECRET33333"]},
}


def sections():
    config = parse_experiment(SETTINGS)
    inner = [config.data["credentials"], config.data["mirrors"], config.environment.environment_variables]
    return [config.hyperparameters, config.data, config.environment, *inner]
