// Serves the current directory on loopback, and misbehaves under some paths. Prints its two ports.
const fs = require('fs'), http = require('http'), https = require('https'), { once } = require('events');

function answer(request, response) {
  const { pathname, searchParams } = new URL(request.url, 'http://127.0.0.1');
  const profile = fs.readFileSync('p.folded'), firstLine = profile.subarray(0, profile.indexOf('\n') + 1);
  const begin = () => response.writeHead(200, { 'content-length': profile.length });
  switch (pathname) {
    case '/debug/pprof/profile': return setTimeout(() => response.end(profile), 1000 * searchParams.get('seconds'));
    case '/moved': return response.writeHead(302, { location: searchParams.get('to') || 'moved' }).end();
    case '/busy': return response.writeHead(500, { 'content-type': 'text/plain' }).end('profiling already in use\n');
    case '/silent': return;
    case '/stalls': return begin().write(firstLine);
    case '/hangs-up': return begin().write(firstLine, () => response.socket.end());
    default: return fs.readFile(`.${pathname}`, (error, body) => response.writeHead(error ? 404 : 200).end(body));
  }
}

const identity = fs.existsSync('key.pem') ? { key: fs.readFileSync('key.pem'), cert: fs.readFileSync('cert.pem') } : {};
const servers = [http.createServer(answer), https.createServer(identity, answer)];
Promise.all(servers.map((server) => once(server.listen(0, '127.0.0.1'), 'listening')))
  .then(() => console.log(servers.map((server) => server.address().port).join(' ')));
