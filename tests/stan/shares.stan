data {
  array[2, 3] int counts;
  real concentration;
}
parameters {
  array[2] simplex[3] theta;
}
model {
  for (j in 1:2) {
    if (concentration > 0) {
      theta[j] ~ dirichlet(rep_vector(concentration, 3));
    }
    counts[j] ~ multinomial(theta[j]);
  }
}
