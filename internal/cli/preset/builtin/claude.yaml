description: Claude Code
tool: claude
install: npm install -g @anthropic-ai/claude-code
keys:
  - secret: ANTHROPIC_API_KEY
    hosts: [api.anthropic.com:443]
    description: an API key
  - secret: CLAUDE_CODE_OAUTH_TOKEN
    hosts: [api.anthropic.com:443]
    description: a subscription's token, from `claude setup-token`
env:
  # Without this it refuses to skip its permission prompts as root.
  IS_SANDBOX: "1"
  # No updates, telemetry, error reports or downloads of plugins.
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
home_files:
  # It knows an approved key by its last 20 characters, which here are those of the secret's placeholder.
  .claude.json: |
    {
      "hasCompletedOnboarding": true,
      "hasSeenAutoDefaultNudge": true,
      "customApiKeyResponses": {"approved": ["API_KEY-8f2c257fa442"], "rejected": []},
      "projects": {"/workspace": {"hasTrustDialogAccepted": true}}
    }
  .claude/settings.json: |
    {
      "permissions": {"defaultMode": "bypassPermissions"},
      "skipDangerousModePermissionPrompt": true
    }
