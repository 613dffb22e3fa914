"""How many deer mice are there? Only those trapped at least once in six nights are known."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

from examples.common import compare, reference, run, table


def main(host, quick):
    mice, expected = table("deermice"), reference("deermice")["Mth"]
    caught = mice.filter(regex=r"y\d").to_numpy(float)
    traits = mice[["sex", "weight"]].to_numpy(float)
    centre, spread = traits.mean(0), traits.std(0)
    x = host.array((traits - centre) / spread)

    def model(y=None):
        night = host.sample("night", host.dist.Normal(0.0, 5.0).expand([6]).to_event(1))
        effect = host.sample("effect", host.dist.Normal(0.0, 5.0).expand([2]).to_event(1))
        with host.plate("mice", len(mice)):
            host.sample("y", host.ed.NonZeroBernoulli(logits=night + (x @ effect)[:, None]), obs=y)

    warmup, samples = (30, 60) if quick else (200, 500)
    mcmc = host.mcmc(
        host.NUTS(model), host.array(caught), warmup=warmup, samples=samples, progress=not quick
    )
    draws = mcmc.get_samples()

    # Each mouse that was seen stands for 1 / P(seen) mice.
    logits = draws["night"][:, None] + (draws["effect"] @ x.T)[..., None]
    abundance = np.exp(-host.numpy(host.ed.NonZeroBernoulli(logits=logits).log_normalizer)).sum(-1)

    # The references are maximum-likelihood estimates, which posterior means are only close to.
    effect = host.numpy(draws["effect"]) / spread
    night = host.numpy(draws["night"]) - (effect @ centre)[:, None]
    names = [*(f"night {t}" for t in range(1, 7)), "female", "weight"]
    means, closeness = np.hstack([night, effect]).mean(0), 1.0 if quick else 0.4
    for name, mean, key in zip(names, means, expected["coef"], strict=True):
        compare(name, mean, expected["coef"][key], closeness * expected["se"][key])
    compare("abundance", abundance.mean(), expected["N_hat"], closeness * expected["N_hat_se"])

    captures = host.numpy(host.predict(model, draws)["y"]).sum(-1).astype(int)
    compare("predicted all-zero histories", (captures == 0).sum(), 0, 0)
    loo = az.loo(host.ed.to_arviz(mcmc))
    score = loo.elpd_loo if az.__version__.startswith("0.") else loo.elpd
    # Akaike's penalty of one for each parameter is the large-sample value of LOO's.
    compare("LOO log score", score, expected["loglik"] - len(names), 4)
    return picture(abundance, expected["N_hat"], caught.sum(-1).astype(int), captures)


def picture(abundance, estimate, observed, predicted):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    left.hist(abundance, bins=40, density=True, alpha=0.6, label="posterior")
    left.axvline(estimate, color="k", linestyle="--", label="maximum likelihood (VGAM)")
    left.set(title=f"Abundance, from {len(observed)} mice seen", xlabel="sum of 1 / P(seen)")
    left.legend()
    nights = np.arange(7)
    low, middle, high = np.quantile((predicted[..., None] == nights).sum(1), [0.05, 0.5, 0.95], 0)
    right.bar(nights, np.bincount(observed, minlength=7), alpha=0.6, label="observed")
    right.errorbar(nights, middle, [middle - low, high - middle], fmt="ko", label="predicted, 90%")
    right.set(title="Posterior predictive check", xlabel="nights caught", ylabel="mice")
    right.set_ylim(-0.5, 1.3 * high.max())
    right.legend()
    return figure


if __name__ == "__main__":
    run(main)
