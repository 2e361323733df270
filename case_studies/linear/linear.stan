// A linear regression with no intercept, whose noise is known to have sd 1.
data {
  int<lower=0> N;
  int<lower=1> K;
  matrix[N, K] X;
  vector[N] y;
}
parameters {
  vector[K] beta;
}
model {
  beta ~ normal(0, 2);
  y ~ normal_id_glm(X, 0, beta, 1);
}
