// One program for everything that the build layer must carry. `part` chooses the density.
functions {
  vector decay(real t, vector y, real rate) {
    return -rate * y;
  }
  real partial(array[] real slice, int first, int last, real centre) {
    return normal_lpdf(slice | centre, 1);
  }
  vector shard(vector common, vector own, data array[] real x, data array[] int n) {
    return [normal_lpdf(x[1] | common[1], 1)]';
  }
}
data {
  int<lower=1, upper=7> part;
  real scale;
}
transformed data {
  int full = part == 1;
  real noise = normal_rng(0, 1);
  array[2, 1] real shard_reals = {{0.5}, {1.5}};
  array[2, 0] int shard_ints;
  print("third ", 1.0 / 3, " noise ", noise);
}
parameters {
  vector[part == 7 ? 0 : 2] x;
  array[full] simplex[40] shares;
  array[full] sum_to_zero_vector[3] contrasts;
  array[full] cholesky_factor_corr[3] L;
  array[full] tuple(real<lower=0>, vector<lower=0, upper=1>[2]) pair;
}
model {
  print("at ", x);
  if (part == 1) {
    x ~ normal(0, scale);
    shares[1] ~ dirichlet(rep_vector(2, 40));
    contrasts[1] ~ normal(0, 100);
    L[1] ~ lkj_corr_cholesky(2);
    pair[1].1 ~ gamma(3, 2);
    pair[1].2 ~ beta(2, 2);
  } else if (part == 2) {
    if (x[1] > 5) reject("too large: ", x[1]);
    if (x[2] > 50) target += x[part + 1];
    x ~ normal(noise, scale);
  } else if (part == 3) {
    x[1] ~ logistic(0, scale);
    x[2] ~ logistic(0, 1 / scale);
  } else if (part == 4) {
    0.5 ~ normal(ode_bdf(decay, [x[1]]', 0, {1}, x[2])[1, 1], scale);
  } else if (part == 5) {
    {1, 3} ~ ordered_logistic([x[1], x[2]]', [-1, 1]');
  } else if (part == 6) {
    profile("parallel") {
      array[2] vector[0] none;
      target += reduce_sum(partial, {0.5, 1.5}, 1, x[1]);
      target += map_rect(shard, x[2 : 2], none, shard_reals, shard_ints);
    }
  } else {
    target += -scale;
  }
}
generated quantities {
  real jitter = normal_rng(sum(x), scale);
}
