#pragma once

namespace fargpu::soft {

// vectorized<f> does what f does. The baseline x86-64 has narrow vectors and no fused multiply-add, so there it picks
// among three compilations of f and of all that f inlines.
template <auto kFunction>
struct Vectorized;

template <typename Result, typename... Arguments, Result (*kFunction)(Arguments...)>
struct Vectorized<kFunction> {
#ifdef __x86_64__
  [[gnu::target("avx512f,avx512dq,avx512bw,avx512vl,fma"), gnu::flatten]] static Result widest(Arguments... arguments) {
    return kFunction(arguments...);
  }
  [[gnu::target("avx2,fma"), gnu::flatten]] static Result wide(Arguments... arguments) {
    return kFunction(arguments...);
  }
  [[gnu::noinline]] static Result narrow(Arguments... arguments) { return kFunction(arguments...); }
  static Result run(Arguments... arguments) {
    if (__builtin_cpu_supports("avx512vl")) return widest(arguments...);
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? wide(arguments...) : narrow(arguments...);
  }
#else
  static Result run(Arguments... arguments) { return kFunction(arguments...); }
#endif
};

template <auto kFunction>
inline constexpr auto vectorized = Vectorized<kFunction>::run;

}  // namespace fargpu::soft
