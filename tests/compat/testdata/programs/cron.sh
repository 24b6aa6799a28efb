su tester -c 'crontab -' <<<'* * * * * id -un >ran.part && mv ran.part ran'
service cron start >&2
# A minute that begins while cron starts may be missed.
patience=130 await test -e ~tester/ran
cat ~tester/ran
stat -c '%U %G' ~tester/ran /var/spool/cron/crontabs/tester
