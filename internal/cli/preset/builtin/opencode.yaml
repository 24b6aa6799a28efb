description: OpenCode
tool: opencode
install: npm install -g opencode-ai
keys:
  - secret: ANTHROPIC_API_KEY
    hosts: [api.anthropic.com:443]
  - secret: OPENAI_API_KEY
    hosts: [api.openai.com:443]
  - secret: OPENROUTER_API_KEY
    hosts: [openrouter.ai:443]
env:
  OPENCODE_DISABLE_MODELS_FETCH: "true"
  OPENCODE_DISABLE_LSP_DOWNLOAD: "true"
home_files:
  .config/opencode/opencode.json: |
    {"permission": "allow", "autoupdate": false, "share": "disabled"}
  # It would fetch its plugins' SDK into this folder at every start.
  .config/opencode/.npmrc: |
    offline=true
