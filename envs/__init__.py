"""Task distributions, installed as `metarl.envs`."""
