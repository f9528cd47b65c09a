//===- Processor.cpp - Whether this CPU can run an exported program -------===//

#include "Model.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace linfuse::library {

#if defined(__x86_64__)
static uint32_t readWord(const Feature &feature) {
  uint32_t words[4] = {};
  __get_cpuid_count(feature.source ? feature.source : 1, feature.subleaf,
                    &words[0], &words[1], &words[2], &words[3]);
  if (feature.source != 0)
    return words[feature.word];
  if (!(words[2] & bit_OSXSAVE))
    return 0;
  asm volatile("xgetbv" : "=a"(words[0]), "=d"(words[3]) : "c"(0));
  return words[0];
}
#else
static uint32_t readWord(const Feature &feature) {
  return uint64_t(getauxval(feature.source)) >> (32 * feature.word);
}
#endif

void checkProcessor() {
  std::string missing;
  for (const Feature &feature : kProgram.features)
    if ((readWord(feature) & feature.mask) < feature.least)
      missing.append(missing.empty() ? "" : ", ").append(feature.name);
  if (!missing.empty())
    throw Failure{kUnsupportedCpu,
                  std::string("this CPU cannot run code for ") + kProgram.cpu +
                      ": it lacks " + missing +
                      "; export the program again with another --target"};
}

} // namespace linfuse::library
