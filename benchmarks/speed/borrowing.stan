// censored.stan, with the slopes' prior as data.
data {
  int<lower=0> K, N, M;
  matrix[N, K] X;
  vector[N] y;
  matrix[M, K] Z;
  vector[M] z;
  vector[K] slope_mean;
  matrix[K, K] slope_covariance;
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> sigma;
}
model {
  alpha ~ normal(7, 2.5);
  beta ~ multi_normal(slope_mean, (slope_covariance + slope_covariance') / 2);
  sigma ~ lognormal(0, 0.7);
  y ~ normal_id_glm(X, alpha, beta, sigma);
  target += normal_lcdf(alpha + Z * beta | z, sigma);
}
