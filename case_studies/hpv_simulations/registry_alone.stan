// The posterior of ../hpv/incidence.stan, in coordinates that turn its curved ridge into a box.
data {
  int<lower=1> N;
  vector<lower=0>[N] woman_years;
  array[N] int<lower=0> cases;
}
parameters {
  vector<lower=0>[N] incidence; // rate times prevalence
  real<lower=max(incidence)> rate;
}
transformed parameters {
  vector[N] prevalence = incidence / rate;
}
model {
  rate ~ gamma(5, 1);
  incidence ~ uniform(0, rate);
  cases ~ poisson(incidence .* woman_years / 1000);
}
