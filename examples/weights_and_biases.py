"""Sends every logged point to Weights & Biases. With WANDB_MODE=offline, it needs no account."""

import wandb

import metarl


def main(steps=1_000_000):
    with wandb.init(project="metarl", config={"agent": "rl2", "tasks": "bandit"}) as tracker:

        def send(steps, metrics):
            tracker.log(metrics, step=steps)

        return metarl.train("rl2", "bandit", steps=steps, callbacks=[send])


if __name__ == "__main__":
    main()
