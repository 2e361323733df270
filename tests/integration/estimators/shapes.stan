// Posteriors of many shapes. conftest.py names them, in this order.
data {
  int shape;
  int D;
  vector[D] a;
  real s;
}
parameters {
  vector[D] x;
}
model {
  if (shape == 1) { // gaussian: a chain of strongly correlated steps, with scales a
    vector[D] z = x ./ a;
    target += -sum(log(a));
    if (D > 0) z ~ normal(append_row(30, z[1 : D - 1]), append_row(1, rep_vector(s, D - 1)));
  } else if (shape == 2) { // skewed: the logs of gamma variables
    exp(x) ~ gamma(a, s);
    target += x;
  } else if (shape == 3) { // banana
    x[1] ~ normal(0, 1);
    x[2 : ] ~ normal(s * square(x[1]), 1);
  } else if (shape == 4) { // funnel
    x[1] ~ normal(0, s);
    x[2 : ] ~ normal(0, exp(x[1]));
  } else if (shape == 5) { // mirrored: a second mode with the coordinates reversed
    target += log_mix(0.5, normal_lpdf(x | a, s), normal_lpdf(x | reverse(a), s));
  } else if (shape == 6) { // truncated, by a rejection that the declaration does not show
    if (x[1] < s) reject("under the floor");
    x ~ normal(a, 1);
  } else if (shape == 7) { // ridge: a'x is informed; s is a prior's sd, or 0 for none
    3 ~ normal(dot_product(a, x), 0.1);
    for (d in 1 : D) if (s > 0 || a[d] == 0) x[d] ~ normal(0, s > 0 ? s : 1);
  } else if (shape == 8) { // separated: logistic data with flat priors
    {0, 0, 1, 1} ~ bernoulli_logit(x[1] + x[2] * [1, 2, 3, 4]');
  } else if (shape == 9) { // scaled: a flat prior on the log of a non-centred scale
    x[2] ~ normal(0, 1);
    1 ~ normal(exp(x[1]) * x[2], 1);
    target += x[1] - s * log(exp(x[1]));
  } else if (shape == 10) { // heavy
    x ~ student_t(s, a, 1);
  } else if (shape == 11) { // noisy: rounding error dominates the density where x[2] passes 35
    x ~ normal(a, s);
    vector[4] y = [1, 3, 0, 7]';
    real phi = exp(x[2]);
    target += lgamma(y + phi) - lgamma(phi) + phi * x[2] + y * x[1] - (y + phi) * log(exp(x[1]) + phi);
  } else if (shape == 12) { // overdispersed: a regression with brms's default prior on the shape
    x[1] ~ normal(0, 2);
    exp(x[2]) ~ inv_gamma(s, 0.3);
    target += x[2];
    {1, 3, 2, 2, 4, 1} ~ neg_binomial_2_log_glm(rep_matrix(1, 6, 1), 0, [x[1]]', exp(x[2]));
  } else if (shape == 13) { // multivariate_heavy
    x ~ multi_student_t(s, a, add_diag(rep_matrix(0.5, D, D), 0.5));
  } else if (shape == 14) { // one_sided: a separated logistic coefficient with a Cauchy prior
    x[1] ~ cauchy(0, s);
    1 ~ bernoulli_logit(x[1]);
    target += log2();
    x[2 : ] ~ normal(1, 1);
  }
  // Every normalised shape then has this log evidence.
  target += -7;
}
