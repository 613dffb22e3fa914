"""Learn which 3 of 20 signals add up to a target, by gradients through exact 3-subsets."""

import matplotlib.pyplot as plt
import numpy as np

from examples.common import compare, run

SIGNALS, TRUTH = 20, [2, 9, 15]


def main(host, quick):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, SIGNALS))
    x, y = host.array(x), host.array(x[:, TRUTH].sum(-1) + rng.normal(size=100))

    def law(logits):
        return host.ed.TruncatedBernoulli(logits=logits, exactly=len(TRUTH))

    def loss(logits):
        subsets = host.draw(law(logits).sample_straight_through, (16,))
        # This is 0 on every draw, but takes the bias of each s^2 out of the gradient.
        correction = (subsets - subsets**2) @ (x**2).T
        return ((subsets @ x.T - y) ** 2 + correction).mean()

    path = [np.zeros(SIGNALS)]
    for _ in range(30 if quick else 60):
        path.append(path[-1] - 2 * host.numpy(host.grad(loss)(host.array(path[-1]))))

    inclusion = host.numpy(law(host.array(path)).mean)
    for j in TRUTH:
        compare(f"inclusion of signal {j}", inclusion[-1, j], 1, 0.1)

    figure, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
    others = ax.plot(np.delete(inclusion, TRUTH, axis=1), color="0.7", linewidth=1)
    true = ax.plot(inclusion[:, TRUTH], color="C0")
    ax.legend([true[0], others[0]], ["the 3 true signals", "the other 17"], loc="center right")
    ax.set(xlabel="gradient step", ylabel="inclusion probability", title="Straight-through descent")
    return figure


if __name__ == "__main__":
    run(main)
