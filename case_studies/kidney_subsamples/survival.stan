// Lognormal survival on three proteins. Censored patients are known only to outlive their times.
data {
  int<lower=0> N_dead;
  matrix[N_dead, 3] X_dead; // P-cadherin, GAB2, HER3 pY1298
  vector[N_dead] log_days_dead;
  int<lower=0> N_censored;
  matrix[N_censored, 3] X_censored;
  vector[N_censored] log_days_censored;
  real intercept_mean;
  real<lower=0> intercept_sd;
}
parameters {
  real intercept;
  vector[3] beta;
  real<lower=0> sigma2;
}
model {
  real sigma = sqrt(sigma2);
  intercept ~ normal(intercept_mean, intercept_sd);
  beta ~ normal(0, 1);
  sigma2 ~ inv_gamma(2, 1);
  log_days_dead ~ normal_id_glm(X_dead, intercept, beta, sigma);
  if (N_censored > 0) {
    target += normal_lccdf(log_days_censored | intercept + X_censored * beta, sigma);
  }
}
