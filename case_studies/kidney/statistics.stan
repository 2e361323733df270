// Log survival time on three proteins, from sufficient statistics. X has a column of ones first.
data {
  int<lower=0> N;
  matrix[4, 4] XtX;
  vector[4] Xty;
  real<lower=0> yty;
}
parameters {
  real intercept;
  vector[3] beta; // P-cadherin, GAB2, HER3 pY1298
  real<lower=0> sigma2;
}
model {
  vector[4] b = append_row(intercept, beta);
  real residual_squares = yty - 2 * dot_product(b, Xty) + quad_form(XtX, b);
  intercept ~ normal(10, 1);
  beta ~ normal(0, 1);
  sigma2 ~ inv_gamma(2, 1);
  target += -0.5 * (N * log(2 * pi() * sigma2) + residual_squares / sigma2);
}
