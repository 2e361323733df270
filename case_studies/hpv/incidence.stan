// Cervical cancer cases in each population, in proportion to its HPV prevalence.
data {
  int<lower=0> N;
  vector<lower=0>[N] woman_years;
  array[N] int<lower=0> cases;
}
parameters {
  vector<lower=0, upper=1>[N] prevalence;
  real<lower=0> rate; // cases per 1,000 years lived by infected women
}
model {
  prevalence ~ uniform(0, 1);
  rate ~ gamma(5, 1);
  cases ~ poisson(rate * prevalence .* woman_years / 1000);
}
generated quantities {
  array[N] int cases_new = poisson_rng(rate * prevalence .* woman_years / 1000);
}
