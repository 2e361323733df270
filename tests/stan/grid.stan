// A linear regression on 12 coefficients: the rows of the matrix B, then those of the array C.
data {
  int<lower=0> N;
  matrix[N, 12] X;
  vector[N] y;
  real<lower=0> prior_sd;
}
parameters {
  matrix[2, 3] B;
  array[3, 2] real C;
}
model {
  to_vector(B) ~ normal(0, prior_sd);
  for (i in 1:3) {
    C[i] ~ normal(0, prior_sd);
  }
  y ~ normal(X * append_row(to_vector(B'), to_vector(to_array_1d(C))), 1);
}
