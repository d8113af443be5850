// supergateway has no host flag. This holds it to a free loopback port, and prints that port.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (...rest) {
  this.once("listening", () => console.error(`listening on http://127.0.0.1:${this.address().port}/mcp`));
  return listen.call(this, 0, "127.0.0.1", rest.find((argument) => typeof argument === "function"));
};
