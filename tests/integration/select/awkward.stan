// Models of a shared location that are hard to estimate. test_awkward_models.py names them.
data {
  int kind;
  int N;
  vector[N] y;
  real shift;
  real max_generated_mu;
}
parameters {
  real mu;
  array[kind == 2 || kind == 3] real<lower=0> sigma;
  vector[kind == 3 ? N : 0] theta;
}
transformed parameters {
  real doubled = 2 * mu;
}
model {
  mu ~ normal(0, 100);
  sigma ~ lognormal(0, kind == 3 ? 30 : 1);
  if (kind == 1) { // robust: `shift` moves the modes away from the values of y
    y ~ student_t(3, mu - shift, 1);
  } else if (kind == 2) { // unknown_noise
    y ~ normal(mu, sigma[1]);
  } else if (kind == 3) { // centred: a funnel with no smooth mode
    theta ~ normal(mu, sigma[1]);
    y ~ normal(theta, 2);
  } else { // normal
    y ~ normal(mu, 1);
  }
}
generated quantities {
  int count = 7;
  if (mu > max_generated_mu) {
    reject("mu is too large");
  }
}
