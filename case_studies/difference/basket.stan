// The response rate in one basket of a trial.
data {
  int<lower=0> patients;
  int<lower=0, upper=patients> responders;
}
parameters {
  real<lower=0, upper=1> p;
}
model {
  p ~ beta(0.5, 0.5);
  responders ~ binomial(patients, p);
}
generated quantities {
  int responders_new = binomial_rng(patients, p);
}
