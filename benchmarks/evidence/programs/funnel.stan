data {
  int<lower=1> J;
  vector[J] y;
  vector[J] se;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] theta;
}
model {
  target += normal_lpdf(mu | 0, 5);
  target += exponential_lpdf(tau | 0.2);
  target += normal_lpdf(theta | mu, tau);
  target += normal_lpdf(y | theta, se);
}
