# Fits one of continuous_time.py's problems with msm. For each setting of its optimiser, prints -2 log L and the
# least time of the call in seconds.
library(msm)
arguments <- commandArgs(trailingOnly = TRUE)
problem <- arguments[1]
visits <- read.csv(arguments[2])
scaled <- list(fnscale = nrow(visits), maxit = 5000)
controls <- list(list(), scaled, c(scaled, reltol = 1e-12))
if (nrow(visits) > 50000) controls <- controls[1:2]  # the last would take many minutes
both_ways <- rbind(c(0, 0.25, 0, 0.25), c(0.166, 0, 0.166, 0.166), c(0, 0.25, 0, 0.25), c(0, 0, 0, 0))
forward <- rbind(c(0, 0.15, 0, 0.02), c(0, 0, 0.2, 0.08), c(0, 0, 0, 0.13), c(0, 0, 0, 0))
misread <- rbind(c(0, 0.1, 0, 0), c(0.1, 0, 0.1, 0), c(0, 0.1, 0, 0), c(0, 0, 0, 0))
lungs <- function(...) {
  msm(fev ~ days, subject = ptnum, data = visits, qmatrix = rbind(c(0, 1e-3, 1e-4), c(0, 0, 1e-3), c(0, 0, 0)),
      hmodel = list(hmmNorm(100, 16), hmmNorm(54, 18), hmmIdent(999)), deathexact = 3, control = control, ...)
}
fit <- switch(problem,
  seen = function() msm(state ~ years, subject = PTNUM, data = visits, qmatrix = both_ways, deathexact = 4,
                        control = control),
  misread = function() msm(state ~ years, subject = PTNUM, data = visits, qmatrix = forward, ematrix = misread,
                           obstrue = firstobs, deathexact = 4, control = control),
  lungs = lungs,
  free = function() lungs(est.initprobs = TRUE, initprobs = c(0.9, 0.1, 0))
)
for (control in controls) try(silent = TRUE, {
  seconds <- c()
  while (sum(seconds) < 2) seconds <- c(seconds, system.time(fitted <- fit())[["elapsed"]])
  cat(sprintf("%.6f %f\n", fitted$minus2loglik, min(seconds)))
})
