// Log survival times: y of the patients who died, and z of those who were censored.
data {
  int<lower=0> K, N, M;
  matrix[N, K] X;
  vector[N] y;
  matrix[M, K] Z;
  vector[M] z;
}
parameters {
  real alpha;
  vector[K] beta;
  real<lower=0> sigma;
}
model {
  alpha ~ normal(7, 2.5);
  beta ~ normal(0, 2.5);
  sigma ~ lognormal(0, 0.7);
  y ~ normal_id_glm(X, alpha, beta, sigma);
  target += normal_lcdf(alpha + Z * beta | z, sigma);
}
