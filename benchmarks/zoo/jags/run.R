# Rscript run.R ZOO MODEL DATA "MONITORS" WARMUP SECONDS OUT glm|noglm
suppressMessages(library(rjags))
a <- commandArgs(TRUE); name <- a[2]; sites <- strsplit(a[4], " ")[[1]]; warmup <- as.numeric(a[5]); seconds <- as.numeric(a[6])
if (a[8] == "glm") load.module("glm", quiet = TRUE)
d <- jsonlite::fromJSON(file.path(a[1], "data", paste0(a[3], ".json")))
for (k in intersect(names(d), c("county", "person", "item", "rater", "first", "left", "right", "patient"))) d[[k]] <- d[[k]] + 1
inits <- list()
switch(name,  # what a JAGS user has to prepare by hand
  eyes = { inits <- list(low = 535, gap = 10, sd = 4) },
  dawid_skene = { d$y <- d$y + 1; inits <- list(z = apply(d$y, 1, median)) },
  hmm_drive = { d$ordered <- c(1, 1); inits <- list(phi = c(-2, -1), lam = c(2.5, 3.5)) },
  occupancy = { d$y[d$seen == 0] <- NA; inits <- list(z = rep(1, nrow(d$y))) },
  n_mixture = { inits <- list(N = apply(d$y, 1, max) + 1); d$y[d$seen == 0] <- NA },
  cjs = { inits <- list(alive = ifelse(col(d$y) > d$first, 1, NA)) },
  mh = { inits <- list(z = rep(1, length(d$y))) },
  icar = {  # JAGS has no CAR: the same prior, on the eigenvectors of the graph's Laplacian
    W <- matrix(0, 56, 56); W[cbind(c(d$left, d$right), c(d$right, d$left))] <- 1
    e <- eigen(diag(rowSums(W)) - W); d$B <- e$vectors[, 1:55]; d$lambda <- e$values[1:55] },
  kidney = { d$limit <- ifelse(d$censored == 1, d$t, 1e6); inits <- list(t = ifelse(d$censored == 1, d$t + 1, NA), shape = 1, beta = c(-4, rep(0, 5))); d$t[d$censored == 1] <- NA },
  probit = { inits <- list(z = d$y - 0.5) })
now <- function() as.numeric(Sys.time())
start <- function(seed) {
  t0 <- now()
  m <- suppressWarnings(jags.model(file.path(a[1], "jags", paste0(name, ".bug")), d, c(inits, .RNG.name = "base::Mersenne-Twister", .RNG.seed = seed + 10 * seconds), n.adapt = 0, quiet = TRUE))
  t1 <- now(); before <- m$iter()
  adapt(m, warmup / 2, end.adaptation = TRUE, progress.bar = "none")
  update(m, warmup - (m$iter() - before), progress.bar = "none")
  list(m = m, compile = t1 - t0, warmup = now() - t1)
}
first <- start(1); cost <- first$compile + first$warmup
chains <- if (cost < seconds / 4) 4 else if (cost < 0.75 * seconds) 2 else 1
n <- round(max(300, min(5000 * seconds, seconds / chains / (first$warmup / warmup))))
files <- sapply(sites, function(s) file(file.path(a[7], s), "wb"), simplify = FALSE); sampling <- 0
for (k in 1:chains) {
  m <- if (k == 1) first$m else start(k)$m
  t0 <- now(); x <- jags.samples(m, sites, n, progress.bar = "none"); sampling <- sampling + now() - t0
  for (s in sites) writeBin(as.double(x[[s]]), files[[s]])
}
for (f in files) close(f)
samplers <- table(names(list.samplers(m)))
cat(jsonlite::toJSON(list(compile_s = first$compile, warmup_s = first$warmup, sampling_s = sampling, chains = chains, draws = n,
  explain = paste0("\n", paste(samplers, names(samplers), collapse = "\n"))), auto_unbox = TRUE), file = file.path(a[7], "info.json"))
