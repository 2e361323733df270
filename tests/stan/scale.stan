// `style` selects the prior: 1 to 3 are half-normal, 4 and 5 uniform, and 6 a user-defined half-logistic.
functions {
  real bell_lpdf(real x, real width) {
    return -2 * log(cosh(x / (2 * width)));
  }
}
data {
  int<lower=0> N;
  vector[N] y;
  real top;
  int style;
}
parameters {
  real<lower=0, upper=top> sigma;
}
model {
  if (style == 1) {
    sigma ~ normal(0, 2);
  } else if (style == 2) {
    sigma ~ normal(0, 2) T[0, ];
  } else if (style == 3) {
    target += normal_lpdf(sigma | 0, 2) - 1 * log_diff_exp(normal_lcdf(top | 0, 2), normal_lcdf(0 | 0, 2));
  } else if (style == 4) {
    sigma ~ uniform(0, top);
  } else if (style == 6) {
    sigma ~ bell(1.5);
  }
  y ~ normal(0, sigma);
}
