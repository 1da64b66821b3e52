// Results of each class that the calling conventions have.
#define GIVE(name, type, ...) \
	__attribute__((noipa)) type give_##name(int one) { return (type){__VA_ARGS__}; }

struct tiny { char a, b; };
struct ints { int a, b, c; };
struct mixed { double x; int n; };
struct reversed { int n; float f; double x; };
struct floats { float u, v[2]; };
struct doubles { double u, v, w, x; };
struct bits { unsigned low : 3; float f; };
struct __attribute__((packed)) packed { char c; int n; };
struct wide { long double x; };
union either { float f; int n; };
struct big { long long p, q, r; };
typedef float four __attribute__((vector_size(16)));

GIVE(tiny, struct tiny, one, 2)
GIVE(ints, struct ints, one, 2, 3)
GIVE(mixed, struct mixed, 1.5, one)
GIVE(reversed, struct reversed, one, 2.5, 3.5)
GIVE(floats, struct floats, one, {2.5, 3.5})
GIVE(doubles, struct doubles, one, 2, 3, 4)
GIVE(bits, struct bits, 4 + one, 0.5)
GIVE(packed, struct packed, one, 70000)
GIVE(wide, struct wide, one + 0.25)
GIVE(either, union either, .n = one - 1)
GIVE(big, struct big, one, 2, 3)
GIVE(extended, long double, one + 0.5)
GIVE(complex_float, _Complex float, one + 2.0i)
GIVE(complex_double, _Complex double, one + 2.0i)
GIVE(complex_extended, _Complex long double, one + 2.0i)
#ifndef __i386__
GIVE(vector, four, one, 2, 3, 4)
#endif

int main(int one, char **argv) {
	give_tiny(one), give_ints(one), give_mixed(one), give_reversed(one), give_floats(one), give_doubles(one), give_bits(one), give_packed(one);
	give_wide(one), give_either(one), give_big(one), give_extended(one), give_complex_float(one), give_complex_double(one), give_complex_extended(one);
#ifndef __i386__
	give_vector(one);
#endif
}
