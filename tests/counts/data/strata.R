# Writes strata.json: the answers of R's sampling package for a stratified maximum-entropy sample
# of its Belgian municipalities (Statbel), which are the rows of examples/data/belgian.csv.
# The strata are the nine provinces, and the size variable is the population in 2004.
library(sampling)
data(belgianmunicipalities)
towns <- belgianmunicipalities
stratum <- towns$INS %/% 10000
n <- c(24, 32, 18, 21, 20, 16, 12, 6, 7)
income <- towns$TaxableIncome

pik <- numeric(nrow(towns))
drawn <- numeric(nrow(towns))
set.seed(1)
for (h in seq_along(n)) pik[stratum == h] <- inclusionprobabilities(towns$Tot04[stratum == h], n[h])
joint <- outer(pik, pik)
for (h in seq_along(n)) {
  joint[stratum == h, stratum == h] <- UPmaxentropypi2(pik[stratum == h])
  drawn[stratum == h] <- UPmaxentropy(pik[stratum == h])
}
s <- which(drawn == 1)
weighted <- income / pik

answers <- list(
  n = n,
  pik = pik,
  sample = s - 1,
  joint_of_first_sampled_town_below_1 = joint[s[pik[s] < 1][1], s],
  total = HTestimator(income[s], pik[s]),
  variance_HT = varHT(income[s], joint[s, s], method = 1),
  variance_SYG = varHT(income[s], joint[s, s], method = 2),
  design_variance = -sum((joint - outer(pik, pik)) * outer(weighted, weighted, "-")^2) / 2
)
fields <- sapply(answers, function(x) {
  numbers <- paste(sprintf("%.13g", x), collapse = ", ")
  if (length(x) > 1) paste0("[", numbers, "]") else numbers
})
tool <- sprintf(' "tool": "sampling %s, by strata.R"', packageVersion("sampling"))
lines <- c(tool, sprintf(' "%s": %s', names(fields), fields))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "strata.json")
