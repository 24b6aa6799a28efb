install -o www-data -m 600 /dev/stdin /var/www/html/page <<<'only the worker can read this'
service nginx start >&2
await curl -fs http://localhost/page
curl -fsS http://localhost/page
ps -o user= -C nginx | sort -u
