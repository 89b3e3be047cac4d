# Fits regressions.py's model of speed.csv with depmixS4. Prints log L and seconds: first from the start that
# regressions.py gives (the least of five times), then from each of ten random starts.
suppressMessages(library(depmixS4))
trials <- read.csv(commandArgs(trailingOnly = TRUE)[1])
trials$corr <- as.numeric(trials$corr == "inc")
build <- function(...) {
  depmix(list(rt ~ Pacc, corr ~ Pacc), trials, nstates = 2, family = list(gaussian(), binomial()),
         ntimes = rle(trials$series)$lengths, ...)
}
timed <- function(model, random) {
  seconds <- system.time(capture.output(
    fitted <- fit(model, emcontrol = em.control(tol = 1e-6, random.start = random), verbose = FALSE)
  ))[["elapsed"]]
  c(logLik(fitted), seconds)
}
given <- build(respstart = c(5.5, 0, 0.3, 0.5, 0, 6.3, 0, 0.3, plogis(-1), 0), trstart = c(0.9, 0.1, 0.1, 0.9))
cat(apply(replicate(5, timed(given, FALSE)), 1, min), "\n")
set.seed(1)
cat(replicate(10, timed(build(), TRUE)), "\n")
