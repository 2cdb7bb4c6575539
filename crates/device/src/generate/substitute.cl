// The body of a kernel that solves a small lower triangle for one column, which it keeps in `x`.
const long items = table[0], n = table[1], columns = table[2], batch_axes = table[3];
const long unit_diagonal = table[4];
const long a_row = table[5], a_column = table[6], b_row = table[7], b_column = table[8];
const long item = get_global_id(0);
if (item >= items) return;

__global const T *a = (__global const T *)(b0 + o0);
__global T *b = (__global T *)(b1 + o1) + item % columns * b_column;
long matrix = item / columns;
for (int axis = 0; axis < batch_axes; axis++) {
    __global const long *entry = table + 9 + 3 * axis;
    a += matrix % entry[0] * entry[1];
    b += matrix % entry[0] * entry[2];
    matrix /= entry[0];
}
for (int i = 0; i < n; i++) {
    T rest = b[i * b_row];
    for (int j = 0; j < i; j++) rest = fma(-a[i * a_row + j * a_column], x[j], rest);
    b[i * b_row] = x[i] = unit_diagonal ? rest : rest / a[i * (a_row + a_column)];
}
