node -p 'const os = require("os"); `${os.availableParallelism()} ${os.cpus().length} ${os.totalmem() / 2 ** 20}`'
