// Three independent samples, each with a different structured type for its covariance.
data {
  int<lower=0> N;
  int<lower=2> K;
  array[N] vector[K] x, y, z;
  real eta;
}
parameters {
  cov_matrix[K] Sigma;
  corr_matrix[K] Omega;
  cholesky_factor_corr[K] L;
}
model {
  Sigma ~ inv_wishart(K + 2, identity_matrix(K));
  if (eta > 0) {
    Omega ~ lkj_corr(eta);
    L ~ lkj_corr_cholesky(eta);
  }
  for (n in 1:N) {
    x[n] ~ multi_normal(zeros_vector(K), Sigma);
    y[n] ~ multi_normal(zeros_vector(K), Omega);
    z[n] ~ multi_normal_cholesky(zeros_vector(K), L);
  }
}
