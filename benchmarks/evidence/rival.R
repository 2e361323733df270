# Usage: Rscript rival.R JOBS.json RESULTS.csv
#
# Estimate each job's log evidence with rstan and bridgesampling, using their default settings
# and one core. The CPU times exclude compilation.
suppressMessages({
  library(rstan)
  library(bridgesampling)
})
arguments <- commandArgs(trailingOnly = TRUE)
jobs_path <- arguments[1]
results_path <- arguments[2]

compiled_models <- list()
result_rows <- list()
for (job in jsonlite::fromJSON(jobs_path, simplifyDataFrame = FALSE)) {
  if (is.null(compiled_models[[job$program_path]])) {
    compiled_models[[job$program_path]] <- stan_model(job$program_path)
  }
  compiled_model <- compiled_models[[job$program_path]]
  for (seed in seq_len(job$seed_count)) {
    set.seed(seed)
    start_time <- proc.time()
    suppressWarnings({
      fit <- sampling(compiled_model, job$data, seed = seed, cores = 1, refresh = 0)
      log_evidence <- bridge_sampler(fit, silent = TRUE)$logml
    })
    cpu_seconds <- sum((proc.time() - start_time)[c("user.self", "sys.self")])
    result_rows[[length(result_rows) + 1]] <- data.frame(case = job$name, log_evidence, cpu_seconds)
  }
  write.csv(do.call(rbind, result_rows), results_path, row.names = FALSE)
}
