# Sourced by the scripts beside it. Keeps a virtual environment in build/ with linfuse installed
# from this checkout, and activates it. Each step is skipped while its inputs are unchanged.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/build/venv

# step NAME INPUT...: runs the function NAME unless it succeeded after the inputs last changed.
step() {
  local name=$1 stamp=$venv/$1.stamp
  shift
  if [[ ! -e $stamp || -n $(find "$@" -newer "$stamp" -print -quit) ]]; then
    (cd "$root" && "$name") >&2
    touch "$stamp"
  fi
}

install_build_requirements() {
  echo "Installing MLIR and the build tools into $venv"
  pip install --quiet 'pip>=25.1' # For dependency groups.
  pip install --group build
}

build_linfuse() {
  echo "Building linfuse; the first build takes a few minutes"
  # MLIR's headers take about 2 GB in each compiler, so the jobs are no more than the cores.
  CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)} \
    pip install --verbose --no-build-isolation --editable . -Cbuild-dir=build/cmake
}

install_test_requirements() {
  pip install --no-compile --group test
}

[[ -e $venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$venv"
export PATH=$venv/bin:$PATH
step install_build_requirements "$root/pyproject.toml"
step build_linfuse "$root"/{pyproject.toml,CMakeLists.txt,cpp}
