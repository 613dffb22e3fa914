# Writes references.json and the table of the partial credit example. From the repository root:
#
#     apt-get install r-cran-biasedurn r-cran-erm r-cran-jsonlite r-cran-psychotools r-cran-vgam
#     Rscript tests/sums/references.R

suppressMessages({
  library(BiasedUrn)
  library(psychotools)
  library(VGAM)
})
tool <- function(package) paste(package, packageVersion(package))

# Fisher's law of the cases among four levels of drinking. A fine precision makes BiasedUrn enumerate.
cases <- as.vector(tapply(esoph$ncases, esoph$alcgp, sum))
people <- cases + as.vector(tapply(esoph$ncontrols, esoph$alcgp, sum))
odds <- c(1, 3, 8, 25)
moments <- momentsMFNCHypergeo(people, sum(cases), odds, precision = 1e-14)
urn <- list(
  source = "R's datasets::esoph (GPL-2 or GPL-3); Breslow and Day 1980, by alcohol group",
  tool = paste(tool("BiasedUrn"), "dMFNCHypergeo and momentsMFNCHypergeo, precision 1e-14"),
  people = people, cases = cases, odds = odds,
  log_prob = log(dMFNCHypergeo(cases, people, sum(cases), odds, precision = 1e-14)),
  mean = moments$xMean, variance = moments$xVariance
)

# The partial credit model. The first step of the first item is fixed at 0.
data("VerbalAggression")
answers <- VerbalAggression$resp
write.csv(answers, "examples/data/verbal_aggression.csv", row.names = FALSE, quote = FALSE)
fit <- pcmodel(answers, reltol = 1e-15, maxit = 1000)
partial_credit <- list(
  source = "examples/data/verbal_aggression.csv",
  tool = paste(tool("psychotools"), "pcmodel, and", tool("eRm"), "PCM"),
  log_likelihood = as.numeric(logLik(fit)), erm_log_likelihood = eRm::PCM(answers)$loglik,
  coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit))))
)

summarised <- function(fit, source, family) list(
  source = source, tool = paste(tool("VGAM"), "vglm,", family),
  log_likelihood = logLik(fit), coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))),
  mean = as.vector(fitted(fit))
)
mice <- read.csv("examples/data/deermice.csv")
mice$caught <- rowSums(mice[paste0("y", 1:6)])
in_mice <- "examples/data/deermice.csv: the number of captures, on sex and weight"
poisson <- vglm(caught ~ sex + weight, pospoisson, mice, epsilon = 1e-14)
binomial <- vglm(cbind(caught, 6 - caught) ~ sex + weight, posbinomial, mice, epsilon = 1e-14)
butterflies <- vglm(ofreq ~ 1, posnegbinomial, corbet, weights = species, epsilon = 1e-14, maxit = 200)
in_corbet <- "VGAM::corbet (GPL-3); Malayan butterflies, Fisher, Corbet and Williams 1943"

jsonlite::write_json(
  list(
    urn = urn,
    partial_credit = partial_credit,
    poisson = summarised(poisson, in_mice, "pospoisson"),
    binomial = summarised(binomial, in_mice, "posbinomial; its mean is a share of the 6 nights"),
    negative_binomial = c(
      summarised(butterflies, in_corbet, "posnegbinomial; coef is log mean and log concentration"),
      list(specimens = corbet$ofreq, species = corbet$species)
    )
  ),
  "tests/sums/references.json", auto_unbox = TRUE, digits = 12, pretty = TRUE
)
