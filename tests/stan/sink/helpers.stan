real shrink(real x) {
  return x / 2;
}
real partial_lpmf(array[] int slice, int start, int end, vector rate) {
  return poisson_lupmf(slice | rate[start:end]);
}
