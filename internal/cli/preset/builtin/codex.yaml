description: OpenAI's Codex
tool: codex
install: npm install -g @openai/codex
keys:
  - secret: OPENAI_API_KEY
    hosts: [api.openai.com:443]
    description: an API key
home_files:
  .codex/config.toml: |
    # Godel is the sandbox. Codex's own would need --nested, and would keep it from committing.
    sandbox_mode = "danger-full-access"
    approval_policy = "never"
    check_for_update_on_startup = false
    model_provider = "godel"

    # Unlike the built-in provider, this takes the key from the environment without a login.
    [model_providers.godel]
    name = "OpenAI"
    base_url = "https://api.openai.com/v1"
    env_key = "OPENAI_API_KEY"

    [projects."/workspace"]
    trust_level = "trusted"

    [features]
    # The daemon would copy 400 MB into the home, and so into every snapshot.
    daemon_auto_start = false
    # These would ask hosts that the sandbox is not allowed.
    apps = false
    plugins = false

    [analytics]
    enabled = false

    [feedback]
    enabled = false
