data {
  int<lower=0> N;
  array[N] int<lower=1> group;
  vector[N] y;
  int<lower=1> least;
}
transformed data {
  int J = least;
  for (n in 1:N) {
    J = max(J, group[n]);
  }
}
parameters {
  real mu;
  real<lower=0> tau;
  vector<offset=mu, multiplier=tau>[J] theta;
}
model {
  mu ~ normal(0, 2);
  tau ~ lognormal(0, 0.3);
  theta ~ normal(mu, tau);
  y ~ normal(theta[group], 1);
}
