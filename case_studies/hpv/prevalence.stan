// Women infected with high-risk HPV, among those sampled in each population.
data {
  int<lower=0> N;
  array[N] int<lower=0> sampled;
  array[N] int<lower=0> infected;
}
parameters {
  vector<lower=0, upper=1>[N] prevalence;
}
model {
  prevalence ~ uniform(0, 1);
  infected ~ binomial(sampled, prevalence);
}
generated quantities {
  array[N] int infected_new = binomial_rng(sampled, prevalence);
}
