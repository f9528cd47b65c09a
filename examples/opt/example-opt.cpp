//===- example-opt.cpp - mlir-opt with linfuse's passes and patterns ------===//

#include "linfuse/Patterns.h"
#include "linfuse/Registration.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace {
/// Fuses elementwise ops, tiles those with a schedule, and names the others.
struct SimplifyPass : PassWrapper<SimplifyPass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SimplifyPass)

  StringRef getArgument() const override { return "example-simplify"; }

  void getDependentDialects(DialectRegistry &registry) const override {
    linfuse::createFuseElementwisePass()->getDependentDialects(registry);
    linfuse::createTileAndFusePass()->getDependentDialects(registry);
  }

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    linfuse::populateFuseElementwisePatterns(patterns);
    linfuse::populateTileAndFusePatterns(patterns);
    linfuse::populateFoldBroadcastsPatterns(patterns);
    linfuse::populateGenericToCategoryPatterns(patterns);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace

int main(int argc, char **argv) {
  registerAllPasses();
  linfuse::registerPasses();
  PassRegistration<SimplifyPass>();

  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  linfuse::registerTransformOps(registry);
  return asMainReturnCode(MlirOptMain(argc, argv, "example-opt", registry));
}
