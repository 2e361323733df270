// The radiata pine model of Friel and Wyse (2012). Its scales differ by a factor of 1,000.
data {
  int<lower=1> N;
  vector[N] x;
  vector[N] y;
}
transformed data {
  vector[N] centred = x - mean(x);
}
parameters {
  real a;
  real b;
  real<lower=0> tau;
}
model {
  target += gamma_lpdf(tau | 3, 180000);
  target += normal_lpdf(a | 3000, inv_sqrt(0.06 * tau));
  target += normal_lpdf(b | 185, inv_sqrt(6 * tau));
  target += normal_lpdf(y | a + b * centred, inv_sqrt(tau));
}
