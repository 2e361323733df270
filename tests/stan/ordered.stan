// Each row of y is one observation of the concatenation of the three parameters.
data {
  int<lower=0> N;
  array[N] vector[7] y;
  vector[2] centres;
}
parameters {
  ordered[2] cut;
  positive_ordered[2] level;
  sum_to_zero_vector[3] effect;
}
model {
  cut ~ normal(centres, 2);
  level ~ normal(0, 2);
  effect ~ normal(0, 2);
  for (n in 1:N) {
    y[n] ~ normal(append_row(append_row(cut, level), effect), 1);
  }
}
