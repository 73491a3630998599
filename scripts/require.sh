#!/usr/bin/env bash
# Installs each named program (redis, postgres, chromium) from the system's package manager if it is missing.
set -euo pipefail

has() { command -v "$1" >/dev/null; }

present() {
  case $1 in
    redis) has redis-server ;;
    postgres) has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ;;
    chromium) has chromium || has chromium-browser || has google-chrome ;;
  esac
}

package() {
  case $1:$2 in
    apt-get:redis) echo redis-server ;;
    dnf:postgres) echo postgresql-server ;;
    *:postgres) echo postgresql ;;
    *) echo "$2" ;;
  esac
}

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

for program in "$@"; do
  present "$program" && continue
  manager=$(for name in apt-get dnf pacman brew; do has "$name" && echo "$name" && break; done || true)
  if [ -z "$manager" ]; then
    echo "$program is missing, and there is no apt-get, dnf, pacman or brew. Install it and try again." >&2
    exit 1
  fi
  name=$(package "$manager" "$program")
  echo "$program is missing: installing $name with $manager."
  case $manager in
    apt-get)
      as_root apt-get update -qq
      as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$name" >/dev/null
      ;;
    dnf) as_root dnf install -y "$name" ;;
    pacman) as_root pacman -S --noconfirm "$name" ;;
    brew) brew install "$name" ;;
  esac
done
