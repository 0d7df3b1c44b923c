"""Any Gymnasium environment as a task distribution: pendulums under different gravity.

metarl check examples.pendulum:tasks
metarl train rl2 examples.pendulum:tasks --steps 500_000
python examples/pendulum.py
"""

import gymnasium

import metarl

tasks = metarl.GymTasks(
    sample=lambda rng: {"g": rng.uniform(4, 14)},
    make=lambda task: gymnasium.make("Pendulum-v1", g=task["g"]),
)


def main(steps: int = 1_000_000) -> float:
    run = metarl.train("rl2", tasks, steps=steps)
    print("held-out return:", metarl.evaluate(run, tasks=tasks, count=20)["return"])

    agent = metarl.load(run)
    env = gymnasium.make("Pendulum-v1", g=6.0)
    agent.adapt(env)
    observation, _ = env.reset(seed=0)
    total, done = 0.0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        total, done = total + float(reward), terminated or truncated
        agent.observe(float(reward), done)
    print("return on a pendulum of one's own:", total)
    return total


if __name__ == "__main__":
    main()
