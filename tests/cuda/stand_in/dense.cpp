// cuBLAS and cuSOLVER, by the textbook. Matrices have gapless columns.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "stand_in.h"

namespace {

struct Handle {
    Context *context;
    Stream *stream = nullptr;
    int math_mode = 0;
};

Handles<Handle> &blas = *new Handles<Handle>, &solvers = *new Handles<Handle>;

template <class T> struct Matrix {
    T *first;
    int rows, columns, pitch;
    std::shared_ptr<void> held;

    Matrix(const Call &call, T *first, int rows, int columns, int pitch)
        : first(first), rows(rows), columns(columns), pitch(pitch), held(hold(Address(first), call)) {
        REQUIRE(rows >= 0 && columns >= 0 && pitch >= std::max(1, rows), "a side or a leading dimension is wrong");
        REQUIRE(Address(first) % sizeof(T) == 0, "it is misaligned");
    }

    T &operator()(int row, int column) const { return first[row + size_t(column) * pitch]; }

    void use(bool writes) const {
        for (int column = 0; column < columns; column++) touch(Address(&(*this)(0, column)), rows * sizeof(T), writes);
    }
};

Stream *stream_of(Handles<Handle> &kind, Handle *handle, const Call &call) {
    return streams.check(kind.check(handle, call, "handle")->stream, call, "stream");
}

bool is_flag(int value) { return value == 0 || value == 1; }

template <class T> T as_tf32(T value) {
    int exponent;
    const T fraction = std::frexp(value, &exponent);
    return std::ldexp(std::round(fraction * 2048) / 2048, exponent);
}

template <class T>
int gemm(Handle *handle, int turns_a, int turns_b, int m, int n, int k, const T *alpha, T *a_first, int lda,
         T *b_first, int ldb, const T *beta, T *c_first, int ldc) {
    Call call(__func__);
    Stream *stream = stream_of(blas, handle, call);
    REQUIRE(is_flag(turns_a) && is_flag(turns_b), "an operation is unknown");
    REQUIRE(!is_on_device(Address(alpha)) && !is_on_device(Address(beta)), "the scalars must be the host's");
    const Matrix<T> a(call, a_first, turns_a ? k : m, turns_a ? m : k, lda);
    const Matrix<T> b(call, b_first, turns_b ? n : k, turns_b ? k : n, ldb), c(call, c_first, m, n, ldc);
    // The environment can turn TF32 on in any mode but the pedantic one.
    const bool rounds = sizeof(T) == 4 && (handle->math_mode != 2 || has_fault("tf32"));
    enqueue(stream, [=, scale = *alpha, kept = *beta] {
        a.use(false), b.use(false), c.use(true);
        std::vector<T> left(size_t(m) * k), sums(m);
        for (int l = 0; l < k; l++)
            for (int i = 0; i < m; i++) left[i + size_t(l) * m] = turns_a ? a(l, i) : a(i, l);
        if (rounds) std::transform(left.begin(), left.end(), left.begin(), as_tf32<T>);
        for (int j = 0; j < n; j++) {
            std::fill(sums.begin(), sums.end(), 0);
            for (int l = 0; l < k; l++) {
                const T right = turns_b ? b(j, l) : b(l, j), *column = &left[size_t(l) * m];
                for (int i = 0; i < m; i++) sums[i] += column[i] * right;
            }
            for (int i = 0; i < m; i++) c(i, j) = scale * sums[i] + (kept ? kept * c(i, j) : 0);
        }
    });
    return 0;
}

template <class T>
int trsm(Handle *handle, int is_right, int is_upper, int turns, int is_unit, int m, int n, const T *alpha,
         T *a_first, int lda, T *b_first, int ldb) {
    Call call(__func__);
    REQUIRE(is_flag(is_right) && is_flag(is_upper) && is_flag(turns) && is_flag(is_unit), "a mode is unknown");
    const int order = is_right ? n : m, systems = is_right ? m : n;
    const Matrix<T> a(call, a_first, order, order, lda), b(call, b_first, m, n, ldb);
    enqueue(stream_of(blas, handle, call), [=, scale = *alpha] {
        a.use(false), b.use(true);
        // X op(A) = B is the transpose of a system with A on the left.
        const bool is_turned = turns != is_right, goes_up = is_upper != is_turned;
        const auto factor = [&](int i, int j) { return is_turned ? a(j, i) : a(i, j); };
        for (int system = 0; system < systems; system++) {
            const auto x = [&](int i) -> T & { return is_right ? b(system, i) : b(i, system); };
            for (int step = 0; step < order; step++) {
                const int i = goes_up ? order - 1 - step : step, first = goes_up ? i + 1 : 0;
                T rest = scale * x(i);
                for (int j = first; j < first + step; j++) rest -= factor(i, j) * x(j);
                x(i) = is_unit || has_fault("trsm") ? rest : rest / factor(i, i);
            }
        }
    });
    return 0;
}

int workspace_size(Handle *handle, int m, int n, int lda, int *elements) {
    Call call(__func__);
    solvers.check(handle, call, "handle");
    REQUIRE(m >= 0 && n >= 0 && lda >= std::max(1, m), "a side or a leading dimension is wrong");
    return *elements = m * n / 2 + 1, 0;
}

template <class T> Matrix<T> workspace_for(const Call &call, T *first, int m, int n) {
    return Matrix<T>(call, first, m * n / 2 + 1, 1, m * n / 2 + 1);
}

template <class T> void spoil(const Matrix<T> &workspace) {
    workspace.use(true);
    memset(workspace.first, 0xff, workspace.rows * sizeof(T));
}

template <class T> int getrf(Handle *handle, int m, int n, T *first, int lda, T *work, int *ipiv, int *info) {
    Call call(__func__);
    const int steps = std::min(m, n);
    const Matrix<T> a(call, first, m, n, lda), workspace = workspace_for(call, work, m, n);
    const Matrix<int> pivots(call, ipiv, steps, 1, steps), status(call, info, 1, 1, 1);
    enqueue(stream_of(solvers, handle, call), [=] {
        spoil(workspace), a.use(true), pivots.use(true), status.use(true);
        *info = 0;
        // cuSOLVER has been seen to take a NaN below the diagonal for zero.
        for (int j = 0; j < n; j++)
            for (int i = j + 1; i < m; i++)
                if (std::isnan(a(i, j))) a(i, j) = 0;
        for (int step = 0; step < steps; step++) {
            int best = step;
            for (int i = step; i < m; i++)
                if (std::abs(a(i, step)) > std::abs(a(best, step))) best = i;
            ipiv[step] = best + !has_fault("getrf");
            for (int j = 0; j < n; j++) std::swap(a(step, j), a(best, j));
            if (a(step, step) == 0 && !*info) *info = step + 1;
            for (int i = step + 1; i < m && a(step, step) != 0; i++) a(i, step) /= a(step, step);
            for (int j = step + 1; j < n; j++)
                for (int i = step + 1; i < m; i++) a(i, j) -= a(i, step) * a(step, j);
        }
    });
    return 0;
}

template <class T> int potrf(Handle *handle, int is_upper, int n, T *first, int lda, T *work, int elements, int *info) {
    Call call(__func__);
    const Matrix<T> a(call, first, n, n, lda), workspace = workspace_for(call, work, n, n);
    const Matrix<int> status(call, info, 1, 1, 1);
    REQUIRE(is_upper == 0, "the stand-in has only the lower triangle");
    REQUIRE(elements >= workspace.rows, "the workspace is too small");
    // Releases differ: some stop and say so, and others go on with NaN and a status of 0.
    static unsigned calls = 0;
    const bool stops = ++calls % 3;
    enqueue(stream_of(solvers, handle, call), [=] {
        spoil(workspace), a.use(true), status.use(true);
        *info = has_fault("potrf");
        for (int step = 0; step < n; step++) {
            if (!(a(step, step) > 0) && stops) {
                // Nothing is promised of the later rows, which a method by blocks has not reached.
                for (int j = 0; j < step; j++) std::fill(&a(step + 1, j), &a(n, j), T(7));
                return void(*info = step + 1);
            }
            const T pivot = a(step, step) = std::sqrt(a(step, step));
            for (int i = step + 1; i < n; i++) a(i, step) /= pivot;
            for (int j = step + 1; j < n; j++)
                for (int i = j; i < n; i++) a(i, j) -= a(i, step) * a(j, step);
        }
    });
    return 0;
}

int create(Handles<Handle> &kind, Handle **handle) {
    Call call("creating a handle");
    return *handle = kind.add(new Handle{call.context}), 0;
}

int set_stream(Handles<Handle> &kind, Handle *handle, Stream *stream) {
    Call call("setting a stream");
    return kind.check(handle, call, "handle")->stream = streams.check(stream, call, "stream"), 0;
}

}  // namespace

extern "C" {

int cublasGetProperty(int which, int *value) { return *value = which ? 0 : 13, 0; }
int cublasCreate_v2(Handle **handle) { return create(blas, handle); }
int cublasSetStream_v2(Handle *handle, Stream *stream) { return set_stream(blas, handle, stream); }

int cublasSetMathMode(Handle *handle, int mode) {
    Call call(__func__);
    REQUIRE(mode == 0 || mode == 2, "the mode gives up digits");
    return blas.check(handle, call, "handle")->math_mode = mode, 0;
}

int cusolverGetProperty(int which, int *value) { return *value = which ? 0 : 12, 0; }
int cusolverDnCreate(Handle **handle) { return create(solvers, handle); }
int cusolverDnSetStream(Handle *handle, Stream *stream) { return set_stream(solvers, handle, stream); }

#define IN_PRECISION(P, T)                                                                                          \
    int cublas##P##gemm_v2(Handle *h, int ta, int tb, int m, int n, int k, T *alpha, T *a, int lda, T *b, int ldb,  \
                           T *beta, T *c, int ldc) {                                                                \
        return gemm(h, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);                                       \
    }                                                                                                               \
    int cublas##P##trsm_v2(Handle *h, int side, int half, int turns, int unit, int m, int n, T *alpha, T *a,        \
                           int lda, T *b, int ldb) {                                                                \
        return trsm(h, side, half, turns, unit, m, n, alpha, a, lda, b, ldb);                                       \
    }                                                                                                               \
    int cusolverDn##P##getrf_bufferSize(Handle *h, int m, int n, T *, int lda, int *elements) {                     \
        return workspace_size(h, m, n, lda, elements);                                                              \
    }                                                                                                               \
    int cusolverDn##P##potrf_bufferSize(Handle *h, int, int n, T *, int lda, int *elements) {                       \
        return workspace_size(h, n, n, lda, elements);                                                              \
    }                                                                                                               \
    int cusolverDn##P##getrf(Handle *h, int m, int n, T *a, int lda, T *work, int *pivots, int *info) {             \
        return getrf(h, m, n, a, lda, work, pivots, info);                                                          \
    }                                                                                                               \
    int cusolverDn##P##potrf(Handle *h, int half, int n, T *a, int lda, T *work, int elements, int *info) {         \
        return potrf(h, half, n, a, lda, work, elements, info);                                                     \
    }
IN_PRECISION(S, float)
IN_PRECISION(D, double)
}
