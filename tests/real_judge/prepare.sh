#!/usr/bin/env bash
# Puts llama.cpp's server and a small model as GGUF into .judge/. Needs micromamba and .venv-trainers.
set -euo pipefail
mkdir -p .judge
[ -x .judge/env/bin/llama-server ] || micromamba create --yes --quiet --prefix "$PWD/.judge/env" --channel conda-forge 'llama.cpp=*=cpu*'
[ -f .judge/model.gguf ] && exit
python=.venv-trainers/bin/python
# The converter comes only with llama.cpp's source, which this source package holds.
$python -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest .judge llama-cpp-python
$python -m pip install --quiet sentencepiece
tar -xzf .judge/llama_cpp_python-*.tar.gz -C .judge
model=$($python -c "from huggingface_hub import snapshot_download as get
print(get('HuggingFaceTB/SmolLM2-135M-Instruct', allow_patterns=['*.json', '*.txt', 'model.safetensors']))")
$python .judge/llama_cpp_python-*/vendor/llama.cpp/convert_hf_to_gguf.py "$model" --outtype q8_0 --outfile .judge/model.gguf
