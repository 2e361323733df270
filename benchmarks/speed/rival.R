# Usage: Rscript rival.R MODEL.stan SITES.csv
#
# Run Algorithm 1 with rstan and bridgesampling. One program is compiled once and fitted to the
# pooled rows of each set. Every evidence is estimated by bridge sampling with default settings.
suppressMessages({
  library(rstan)
  library(bridgesampling)
})
arguments <- commandArgs(trailingOnly = TRUE)
all_rows <- read.csv(arguments[2])
compile_seconds <- system.time(compiled_model <- stan_model(arguments[1]))[["elapsed"]]

log_evidence_cache <- list()

# Return the log evidence of the pooled rows of `sites`, estimating it once per set.
get_log_evidence <- function(sites) {
  cache_key <- paste(sort(sites), collapse = " ")
  if (is.null(log_evidence_cache[[cache_key]])) {
    rows <- all_rows[all_rows$site %in% sites, ]
    covariates <- as.matrix(rows[, !names(rows) %in% c("site", "y")])
    data <- list(N = nrow(covariates), K = ncol(covariates), X = covariates, y = rows$y)
    fit <- suppressWarnings(sampling(compiled_model, data, cores = 1, refresh = 0))
    log_evidence_cache[[cache_key]] <<- suppressWarnings(bridge_sampler(fit, silent = TRUE))$logml
  }
  log_evidence_cache[[cache_key]]
}

# Return the gain from adding the site `candidate` to the sites `selected`.
compute_gain <- function(candidate, selected) {
  joint_log_evidence <- get_log_evidence(c(selected, candidate))
  joint_log_evidence - get_log_evidence(selected) - get_log_evidence(candidate)
}

set.seed(1)
selected <- all_rows$site[1]
search_seconds <- system.time(repeat {
  candidates <- setdiff(unique(all_rows$site), selected)
  gains <- vapply(candidates, compute_gain, 0, selected = selected)
  if (length(candidates) == 0 || max(gains) <= 0) break
  selected <- c(selected, candidates[which.max(gains)])
})[["elapsed"]]

report <- list(
  compile_seconds = compile_seconds, search_seconds = search_seconds, selected = selected
)
cat(jsonlite::toJSON(report), "\n")
