// Each kernel's file starts by declaring what the host has to give it. Whatever is declared and not
// given is a compile error.

// A number or a flag from nb_source_constant. It has to fit the type. `#if` cannot see it.
#define PARAMETER(type, name)                                                                      \
    constexpr type name {                                                                          \
        given_##name                                                                               \
    }

// What cannot be a constant: a size that may be known only at launch, a type, a piece of code, or a
// flag for `#if`.
#define MACRO_PARAMETER(name)                                                                      \
    static_assert(!is_same_text(#name, AS_TEXT(name)), "the host has to define " #name)

#define AS_TEXT(...) #__VA_ARGS__

INLINE constexpr bool is_same_text(const char *a, const char *b) {
    while (*a && *a == *b)
        a++, b++;
    return *a == *b;
}

INLINE constexpr bool is_power_of_two(int value) {
    return value > 0 && (value & (value - 1)) == 0;
}

INLINE constexpr bool is_block_size(int threads) {
    return threads >= 32 && threads <= 1024 && threads % 32 == 0;
}
