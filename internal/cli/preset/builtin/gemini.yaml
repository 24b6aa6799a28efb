description: Google's Gemini CLI
tool: gemini
install: npm install -g @google/gemini-cli
keys:
  - secret: GEMINI_API_KEY
    hosts: [generativelanguage.googleapis.com:443]
    description: an API key
home_files:
  .gemini/settings.json: |
    {
      "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
      "privacy": {"usageStatisticsEnabled": false},
      "security": {"auth": {"selectedType": "gemini-api-key"}}
    }
  .gemini/trustedFolders.json: |
    {"/workspace": "TRUST_FOLDER"}
  # No setting stands for --yolo, but this policy does the same.
  .gemini/policies/godel.toml: |
    [[rule]]
    toolName = "*"
    decision = "allow"
    priority = 1
    allowRedirection = true
    allowCommandSubstitution = true
  # Its commands lose GIT_CONFIG_SYSTEM, by which git on an image finds the caller's name.
  .config/git/config: |
    [include]
    path = /home/agent/.gitconfig
